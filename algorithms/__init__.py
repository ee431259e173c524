"""The Processing provider and one thin file for each algorithm. The engine is imported only when one runs."""
