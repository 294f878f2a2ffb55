((import (qualified_identifier)) @import)
(package_header) @import @package

((import (qualified_identifier (identifier) @bound .) @module .) @_statement (#not-match? @_statement "\\*"))
(import (qualified_identifier) @module (identifier) @bound)
