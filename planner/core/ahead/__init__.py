"""Steps 3 and 4 ahead of time: a slow scorer works in the background, and the cut uses what it has prepared."""
