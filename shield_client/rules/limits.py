"""How large a rule may be. Anything larger is refused at once."""

MAX_LENGTH = 4096  # characters of one formula
MAX_DEPTH = 50  # operators inside one another
MAX_BOUND = 1000  # steps in the window of a bounded operator
MAX_ATOMS = 16  # in all rules together
MAX_RULES = 16
MAX_NAME = 64  # characters of a rule's name
MAX_STATES = 256  # of one minimal automaton
MAX_LETTERS = 256  # kinds of step that the rules together tell apart
MAX_RAW_STATES = 4096  # of an automaton before it is minimised
MAX_WORK = 1_000_000  # elementary steps to build one automaton: about a second
MAX_FILE = 2**20  # bytes of a rule file
