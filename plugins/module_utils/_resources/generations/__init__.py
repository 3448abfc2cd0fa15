"""Records of the generations, images and wrappers in a prefix."""
