"""The limits on the size of the store and the trash, and what is dropped to stay within them."""
