import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

DEMO = Path(__file__).parent.parent / "examples" / "recover_photograph.py"


@pytest.mark.large
def test_the_demo_recovers_the_photograph(tmp_path):
    picture = tmp_path / "demo.png"
    command = [sys.executable, DEMO, "--steps", "100", "--output", picture]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    before, after = map(float, re.search(r"SSIM (\S+) -> (\S+)", printed).groups())
    assert before < 0.05
    assert after > 0.99
    middle = np.asarray(Image.open(picture))[36:548, 528:1040].astype(int)
    assert np.abs(middle - skimage.data.astronaut()).mean() < 1
