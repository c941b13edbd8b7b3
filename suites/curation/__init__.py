"""`suite curate`: a model writes each task's request, and then checks that it entails the required tests."""
