# The mutants that no test kills, each with its reason. `mutate.py` prints the text to put here.
# "equivalent": it behaves as the original does. "wording": only a message changes.

- function: verdict._trips
  line: shown = Counter((shown_as(brief, policy, saving=saving) for brief in briefs))
  becomes:
    - shown = Counter((shown_as(brief, None, saving=saving) for brief in briefs))
  equivalent: With no baseline no brief has a change, and the policy is read only for a regression.
