"""The SOAP optimizer, compared with torch's AdamW."""

import pytest
import torch

from combo_beam.training.optimization.soap import Soap

BETAS = (0.9, 0.99)


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
@pytest.mark.parametrize("shape", [(7,), (5, 7)])
def test_soap_without_rotation_equals_adamw(shape, weight_decay):
    generator = torch.Generator().manual_seed(0)
    initial_values = torch.randn(shape, generator=generator, dtype=torch.float64)
    soap_parameter = torch.nn.Parameter(initial_values.clone())
    adamw_parameter = torch.nn.Parameter(initial_values.clone())
    soap = Soap([{"params": [soap_parameter], "weight_decay": weight_decay, "rotate": False}], BETAS)
    adamw = torch.optim.AdamW([adamw_parameter], betas=BETAS, weight_decay=weight_decay)
    for step_count in range(1, 41):
        gradient = torch.randn(shape, generator=generator, dtype=torch.float64)
        for optimizer, parameter in ((soap, soap_parameter), (adamw, adamw_parameter)):
            optimizer.param_groups[0]["lr"] = 0.01 / step_count**0.5
            parameter.grad = gradient.clone()
            optimizer.step()
        # The only difference is that SOAP adds epsilon before the bias correction, and AdamW after it.
        torch.testing.assert_close(soap_parameter, adamw_parameter, rtol=0, atol=1e-6)
