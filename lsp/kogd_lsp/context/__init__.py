"""What the model is shown: `window` picks the lines round the cursor, and `outline` sums up an `excerpt` above them."""
