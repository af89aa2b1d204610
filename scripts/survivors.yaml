# The mutants that no test kills, each with its reason. `mutate.py` prints the text to put here.
# "equivalent": it behaves as the original does. "wording": only a message changes.

- function: verdict._trips
  line: shown = Counter((shown_as(brief, policy, saving=saving) for brief in briefs))
  becomes:
    - shown = Counter((shown_as(brief, None, saving=saving) for brief in briefs))
  equivalent: With no baseline no brief has a change, and the policy is read only for a regression.

- function: sampling.without_reruns
  line: 'while tries < now.tries and _is_open(now.first(tries), LEARNED_TALLY):'
  becomes:
    - 'while tries <= now.tries and _is_open(now.first(tries), LEARNED_TALLY):'
  equivalent: '`first` gives no more tries than there are.'

- function: sampling.Planner.__init__
  line: 'self._bars: Bars | None = None'
  becomes:
    - "self._bars: Bars | None = ''"
  equivalent: Only its truth is read.

- function: sampling.surely_needed
  line: more = 1 if plan.critical else max(plan.trials - now.attempts, 1)
  becomes:
    - more = 1 if plan.critical or True else max(plan.trials - now.attempts, 1)
  equivalent: Starting from 1 finds the same number, only more slowly.

- function: tallies._may_be_luck
  line: return not is_clean and chance_of_gap(new.tally, old.tally) > _BY_CHANCE
  becomes:
    - return not is_clean and chance_of_gap(new.tally, old.tally) >= _BY_CHANCE
  equivalent: They differ only if the chance is exactly the limit, where either answer is right.

- function: cost._is_within
  line: return now <= most or math.isclose(now, most, abs_tol=10 ** (-DIGITS))
  becomes:
    - return now < most or math.isclose(now, most, abs_tol=10 ** (-DIGITS))
  equivalent: Equal figures are close too.

- function: verdict._at_worst
  line: return replace(brief, outcome='failed', detected=False, located=False, false_positive=True)
  becomes:
    - return replace(brief, outcome=None, detected=False, located=False, false_positive=True)
    - return replace(brief, outcome='XXfailedXX', detected=False, located=False, false_positive=True)
    - return replace(brief, outcome='FAILED', detected=False, located=False, false_positive=True)
  equivalent: The rates that are read take every outcome but "error" and "skipped" alike.
