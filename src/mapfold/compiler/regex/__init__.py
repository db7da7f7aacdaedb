"""Regular expressions over UTF-8, with the meaning that `re` gives them."""
