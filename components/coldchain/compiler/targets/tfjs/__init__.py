"""TF.js: a graph model that Coldchain writes itself, run in real TF.js under Node."""
