from davit.onnxruntime._errors import *
from davit.onnxruntime._options import *
from davit.onnxruntime._ports import *
