"""What must not leave the client: `exclusions` keeps whole files back, and `masking` hides credentials in the rest."""
