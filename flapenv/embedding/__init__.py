"""Write a controller and its stroke generator as C, from the definitions that Python flies."""
