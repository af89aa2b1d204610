agentsuite:
  image: python:3.12
  # Replay answers the model calls of a watched agent from baselines/main.transcripts/.
  # An agent that is not watched runs as usual under every rule.
  rules:
    # Live, as replay cannot see a change in the provider's model. Add a nightly pipeline schedule.
    - if: $CI_PIPELINE_SOURCE == "schedule"
      variables: {REPLAY: ""}
    # A fork has no key. Nor has it your variables: to gate forks, write the URL below instead.
    - if: $CI_MERGE_REQUEST_ID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID
      variables: {REPLAY: --agentsuite-replay=only}
    # Calls the model only where a request has changed.
    - if: $CI_MERGE_REQUEST_ID || $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      variables: {REPLAY: --agentsuite-replay=auto}
  before_script: # add what your agent needs
    - pip install "${AGENTSUITE_SOURCE:?set it to the git+ URL or path of pytest-agentsuite}"
  script:
    - pytest --agentsuite --baseline=main $REPLAY --junitxml=results/junit.xml
  after_script:
    - agentsuite report --format html --output results/report.html
  artifacts:
    when: always
    paths: [results/]
    reports:
      junit: results/junit.xml
