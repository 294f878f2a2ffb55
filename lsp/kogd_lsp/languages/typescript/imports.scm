; inherits: javascript

(import_require_clause (identifier) @bound source: (string (string_fragment) @module))
