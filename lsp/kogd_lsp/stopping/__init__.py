"""Where a suggestion ends: `scanner` reads lines, `scope` reads the cursor's surroundings, `rule` decides."""
