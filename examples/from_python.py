"""Trains a rung on a labelled file and uses its model: python from_python.py DATA.csv "a new text" """

import sys

import rungway

try:
    result = rungway.run(sys.argv[1], rungs=["classical-floor"])
except rungway.RungwayError as error:
    sys.exit(error.exit_code)

ship = result["ship"]
[label] = rungway.Classifier(ship["model_dir"]).predict([sys.argv[2]])
print(f"{label}, by a model with an accuracy of {ship['metrics']['accuracy']:.2f}")
print(f"The project has spent ${rungway.check_ledger()['total_usd']:.2f}")
