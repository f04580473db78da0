"""Uses the Python package as it was installed, for `install.sh`. It takes the path of all-MiniLM-L6-v2."""

import sys
from importlib import metadata, resources

import numpy as np

import davit

# "the cat sat", "a cat sat" and "stock prices fell", in BERT's vocabulary.
ids = np.array([[101, 1996, 4937, 2938, 102], [101, 1037, 4937, 2938, 102], [101, 4518, 7597, 3062, 102]])
encode = davit.compile(sys.argv[1])
(states,) = encode(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
cat, other_cat, stocks = (x / np.linalg.norm(x) for x in states.mean(axis=1))
assert cat @ other_cat > 0.8 and cat @ stocks < 0.3, (cat @ other_cat, cat @ stocks)

davit.compile(sys.argv[1], target="rocm-gfx942").save("rocm.dvm")
with open("rocm.dvm", "rb") as module:
    assert b"amdgcn-amd-amdhsa--gfx942" in module.read()

assert [entry.value for entry in metadata.entry_points(group="torch_dynamo_backends")] == ["davit.torch:backend"]
assert (resources.files("davit") / "py.typed").is_file()
print("all is well")
