"""From bytes to arrays or text, and back."""
