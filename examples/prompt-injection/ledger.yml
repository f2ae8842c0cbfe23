# Copy this to .github/workflows/. It fails if the ledger is damaged or missing, or the project is over its hard cap.
name: Ledger
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install "rungway @ git+$RUNGWAY_URL"
        env:
          RUNGWAY_URL: ${{ vars.RUNGWAY_URL }}    # a variable of your repository, with the address of Rungway's
      - run: rungway ledger check
