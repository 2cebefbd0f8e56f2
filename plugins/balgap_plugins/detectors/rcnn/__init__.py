"""Faster R-CNN: balgap's backbones and neck, with mmdet's RPN and RoI heads."""
