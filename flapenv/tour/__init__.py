"""The demo, which takes the whole product once round."""
