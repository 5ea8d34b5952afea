# The public names. Editors read this file, and lazy-loader imports each name from it on first use.

from .analysis.figures import plot as plot, save_figure as save_figure
from .analysis.pages import Page as Page, page as page
from .analysis.panels import (
    draw_replicates as draw_replicates,
    draw_ribbon as draw_ribbon,
    draw_series as draw_series,
)
from .analysis.portraits import plot_languages as plot_languages, plot_populations as plot_populations
from .analysis.statistics import paired_difference as paired_difference
from .analysis.summary import summarise as summarise
from .analysis.transmission import plot_scores as plot_scores
from .analysis.xcs import (
    best_bottleneck as best_bottleneck,
    fit_bottleneck_line as fit_bottleneck_line,
    generations_to_xcs as generations_to_xcs,
)
from .category.assertion import (
    Assertion as Assertion,
    consonant_mass as consonant_mass,
    posterior as posterior,
)
from .category.game import CategoryGame as CategoryGame, Population as Population
from .category.labels import (
    Label as Label,
    appropriateness as appropriateness,
    listener_update as listener_update,
)
from .category.measures import alo as alo, apd as apd
from .compiling.compiler import jit as jit
from .compiling.disk_cache import cache_compilations as cache_compilations
from .errors import (
    FolderError as FolderError,
    IlmError as IlmError,
    IlmWarning as IlmWarning,
    LanguageError as LanguageError,
    SettingError as SettingError,
)
from .hints import Baseline as Baseline, Hints as Hints, Memo as Memo, Report as Report
from .images.data import Images as Images
from .images.files import read_images as read_images
from .images.model import ImageModel as ImageModel
from .iterated.chain import Chain as Chain
from .iterated.generation import ChainState as ChainState
from .iterated.learning import (
    DECODE as DECODE,
    DESCRIBE as DESCRIBE,
    ENCODE as ENCODE,
    OVERHEAR as OVERHEAR,
    Task as Task,
)
from .iterated.lessons import Pairs as Pairs
from .iterated.measures import bias_corrected as bias_corrected
from .iterated.models import Obverter as Obverter, OneWay as OneWay, SemiSupervised as SemiSupervised
from .iterated.networks import MLP as MLP, Network as Network
from .iterated.spaces import Bits as Bits, Space as Space, Symbols as Symbols
from .languages.files import read_language as read_language, write_language as write_language
from .languages.frequency_files import read_frequencies as read_frequencies
from .languages.language import Language as Language
from .languages.measures import (
    bag_of_symbols_disentanglement as bag_of_symbols_disentanglement,
    compositionality as compositionality,
    expressivity as expressivity,
    fact_word_map as fact_word_map,
    intelligibility as intelligibility,
    mantel_test as mantel_test,
    positional_disentanglement as positional_disentanglement,
    simple_compositionality as simple_compositionality,
    stability as stability,
    topographic_similarity as topographic_similarity,
)
from .languages.scoring import score as score
from .languages.spoken import encode as encode, language_of as language_of
from .model import Model as Model
from .numerics.keys import streams as streams
from .results.combine import combine as combine
from .results.files import load as load
from .results.history import language_at as language_at, settling as settling
from .results.lineages import (
    last_agent as last_agent,
    last_language as last_language,
    last_tutor as last_tutor,
    populations as populations,
)
from .results.selection import last_state as last_state
from .run.hosts import Hosts as Hosts
from .settings.declaring import setting as setting
from .simulation import simulate as simulate

__version__: str
