data: {folds: 5}
rungs: [classical-floor, frozen-probe]
