"""Ways to run the image encoder of the teacher, and the choice between them."""
