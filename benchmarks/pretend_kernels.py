"""The recurrent cells that torch has only for CUDA, written for the CPU, where the pretend GPU computes."""

import torch

LIBRARY = torch.library.Library("aten", "IMPL")


def on_cpu(kernel):
    LIBRARY.impl(kernel.__name__, kernel, "CPU")


def biased(gates, bias):
    return gates if bias is None else gates + bias


@on_cpu
def _thnn_fused_lstm_cell(input_gates, hidden_gates, c, input_bias=None, hidden_bias=None):
    i, f, g, o = (biased(input_gates, input_bias) + biased(hidden_gates, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    new_c = f * c + i * g
    return o * new_c.tanh(), new_c, torch.cat([i, f, g, o], 1)


@on_cpu
def _thnn_fused_lstm_cell_backward_impl(d_h, d_c, c, new_c, saved, has_bias):
    i, f, g, o = saved.chunk(4, 1)
    d_h, d_c = (torch.zeros_like(c) if each is None else each for each in (d_h, d_c))
    d_c = d_c + d_h * o * (1 - new_c.tanh() ** 2)
    parts = d_c * g * i * (1 - i), d_c * c * f * (1 - f), d_c * i * (1 - g**2), d_h * new_c.tanh() * o * (1 - o)
    d_gates = torch.cat(parts, 1)
    return d_gates, d_c * f, d_gates.sum(0)


@on_cpu
def _thnn_fused_gru_cell(input_gates, hidden_gates, h, input_bias=None, hidden_bias=None):
    x_r, x_z, x_n = biased(input_gates, input_bias).chunk(3, 1)
    h_r, h_z, h_n = biased(hidden_gates, hidden_bias).chunk(3, 1)
    r, z = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
    n = (x_n + r * h_n).tanh()
    return n + z * (h - n), torch.cat([r, z, n, h, h_n], 1)


@on_cpu
def _thnn_fused_gru_cell_backward(d_h, saved, has_bias):
    r, z, n, h, h_n = saved.chunk(5, 1)
    d_n = d_h * (1 - z) * (1 - n**2)
    d_r, d_z = d_n * h_n * r * (1 - r), d_h * (h - n) * z * (1 - z)
    d_input, d_hidden = torch.cat([d_r, d_z, d_n], 1), torch.cat([d_r, d_z, d_n * r], 1)
    return d_input, d_hidden, d_h * z, d_input.sum(0), d_hidden.sum(0)
