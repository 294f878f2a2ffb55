"""The ways to run the forward pass. `contract` says what each must do, and `selection` picks one."""
