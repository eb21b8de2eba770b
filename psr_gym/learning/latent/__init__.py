"""Fitting an input-output HMM by Baum-Welch, with a split-merge search for its states."""
