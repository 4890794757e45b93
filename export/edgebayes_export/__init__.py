"""The workstation side of edgebayes: layers, training and export."""
