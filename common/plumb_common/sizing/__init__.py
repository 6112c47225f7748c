"""The one sizing function, which the webhook and the updater share."""
