"""The convolution of the layers that train from nothing."""

import math

from torch import nn


def conv_block(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    """It normalises each image by itself, so a step may have as few as one."""
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(math.gcd(outputs, 8), outputs), nn.ReLU())
