from .adaptation.config import AdaptationConfig as AdaptationConfig
from .building.new_models import new_dann as new_dann
from .building.new_models import new_mhan as new_mhan
from .data import load_corpus as load_corpus
from .data import load_table as load_table
from .errors import InputError as InputError
from .inference.classifier import Classifier as Classifier
from .inference.sampling import sample as sample
from .models import DannConfig as DannConfig
from .models import DannForSequenceClassification as DannForSequenceClassification
from .models import DannModel as DannModel
from .models import DannTokenizer as DannTokenizer
from .models import MhanConfig as MhanConfig
from .models import MhanForSequenceClassification as MhanForSequenceClassification
from .models import MhanModel as MhanModel
from .pipeline.dann import train as train
from .pipeline.mhan import train_mhan as train_mhan
from .pipeline.trainers import DannTrainer as DannTrainer
from .pipeline.trainers import MhanTrainer as MhanTrainer
from .training.arguments import DannTrainingArguments as DannTrainingArguments
from .training.arguments import MhanTrainingArguments as MhanTrainingArguments
from .vectors import load_vectors as load_vectors

__version__: str
