"""What the model is shown: `window` picks the lines round the cursor, `outline` sums up those above."""
