"""The commands of `kogd`. Each imports what is slow only when it runs."""
