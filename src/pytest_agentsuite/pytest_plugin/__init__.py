"""The pytest edge: collection, the test item, and the controller that gates the session."""
