"""Training and evaluation. Reads shards; needs neither Beam nor the image encoder of the teacher."""
