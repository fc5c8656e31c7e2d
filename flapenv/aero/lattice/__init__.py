"""An unsteady ring-vortex lattice with a free wake, as a load plug-in."""
