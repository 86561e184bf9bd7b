"""What pages are made from: the request, templates, words, figures and charts."""
