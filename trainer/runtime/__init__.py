"""From texts to answers: the one runtime behind `predict`, Python, the exports and the models' cards.

These modules are copied into exports and into each model's predict.py, so they import nothing but each other, the
standard library and NumPy.
"""
