# The mutants that no test kills, each with its reason. `mutate.py` prints the text to put here.
# "equivalent": it behaves as the original does. "wording": only a message changes.

- function: sampling.Confirm.__post_init__
  line: raise ValueError(f'false_reds must be a fraction above 0 and below 1, not {self.false_reds}; write 0.01 for 1%')
  becomes:
    - raise ValueError(f'false_reds must be a fraction above 0 and below 1, not {self.false_reds};XX write 0.01 for 1%XX')
    - raise ValueError(f'false_reds must be a fraction above 0 and below 1, not {self.false_reds}; WRITE 0.01 FOR 1%')
  wording: The same value is refused, with other advice.

- function: verdict._trips
  line: shown = Counter((shown_as(brief, policy, saving=saving) for brief in briefs))
  becomes:
    - shown = Counter((shown_as(brief, None, saving=saving) for brief in briefs))
  equivalent: With no baseline no brief has a change, and the policy is read only for a regression.
