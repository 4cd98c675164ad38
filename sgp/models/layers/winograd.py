"""The 3 x 3 convolution of Lavin and Gray (2016), F(4 x 4, 3 x 3), for training on a CPU.

    Y = A^T [(G g G^T) * (B^T d B)] A    for a kernel g and each 6 x 6 tile d of the input

It needs a quarter of the multiplications. oneDNN has no such kernel, and these layers are half of a step's time.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

_B_T = [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0], [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0]]
_B_T += [[0, 4, 0, -5, 0, 1]]
_G = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # in 24ths
_A_T = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
# Each acts on both axes of a flattened tile at once.
B_T, G, A_T = (
    torch.kron(each, each) for each in (torch.tensor(_B_T) / 1, torch.tensor(_G) / 24, torch.tensor(_A_T) / 1)
)
LEAST_WIDTH = 128  # in a narrower layer, the transforms cost what they save


class WinogradConv2d(nn.Conv2d):
    """Outside training, and where it has not been measured to be faster, it is the plain convolution."""

    def forward(self, input: Tensor) -> Tensor:
        is_plain = not input.is_cpu or input.dtype != torch.float32 or torch.is_autocast_enabled("cpu")
        if is_plain or not (torch.is_grad_enabled() and self.weight.requires_grad) or not is_faster():
            return super().forward(input)
        return Winograd.apply(input, self.weight)


def is_faster() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def use_winograd(network: nn.Module) -> None:
    """In every layer that suits it. The weights stay as they are."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.bias is None and min(layer.weight.shape[:2]) >= LEAST_WIDTH:
            shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
                layer.__class__ = WinogradConv2d


class Winograd(torch.autograd.Function):
    """T counts the tiles. The gradients follow each linear map back."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        count, _, rows, columns = maps.shape
        d = (B_T @ _tiles(maps, border=1)).view(36, -1, maps.shape[1])  # [36, T, D]
        g = (G @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])  # [36, D', D]
        ctx.save_for_backward(d, g)
        y = (A_T @ (d @ g.mT).flatten(1)).view(4, 4, count, -(-rows // 4), -1, len(weight))
        return y.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)[:, :rows, :columns].permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (d, g), (count, _, rows, columns) = ctx.saved_tensors, gradient.shape
        of_products = (A_T.T @ _tiles(gradient, border=0)).view(36, -1, g.shape[1])
        of_weight = (G.T @ (of_products.mT @ d).flatten(1)).view(3, 3, *g.shape[1:]).permute(2, 3, 0, 1)
        tiles = (B_T.T @ (of_products @ g).flatten(1)).view(6, 6, count, -(-rows // 4), -1, g.shape[2])
        tiles = tiles.permute(2, 3, 0, 4, 1, 5)  # [G, h / 4, 6, w / 4, 6, D]
        total = tiles.new_zeros(count, tiles.shape[1] + 1, 4, tiles.shape[3] + 1, 4, g.shape[2])
        total[:, :-1, :, :-1] = tiles[:, :, :4, :, :4]  # and two rows and columns overlap the next tile
        total[:, 1:, :2, :-1] += tiles[:, :, 4:, :, :4]
        total[:, :-1, :, 1:, :2] += tiles[:, :, :4, :, 4:]
        total[:, 1:, :2, 1:, :2] += tiles[:, :, 4:, :, 4:]
        return total.flatten(3, 4).flatten(1, 2)[:, 1 : rows + 1, 1 : columns + 1].permute(0, 3, 1, 2), of_weight


def _tiles(maps: Tensor, border: int) -> Tensor:
    """[S * S, T * D] tiles of 4 x 4 cells and a border, so S = 4 + 2 x border."""
    side, (rows, columns) = 4 + 2 * border, maps.shape[2:]
    padded = pad(maps.permute(0, 2, 3, 1), (0, 0, border, border + -columns % 4, border, border + -rows % 4))
    return padded.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3).reshape(side * side, -1)
