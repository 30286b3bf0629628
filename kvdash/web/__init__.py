"""What every app's pages and endpoints share: errors, limits, lists, forms and figures."""
