; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(enumerator name: (_) @field)

([(identifier) (type_identifier) (field_identifier)] @macro (#match? @macro "^_*[A-Z][A-Z0-9_]+$"))

[(preproc_if) (preproc_ifdef) (preproc_elif) (preproc_else)] @branch

(expression_statement (call_expression function: (_) @effect))
(assignment_expression left: (_) @effect)
(init_declarator declarator: (_) @effect)

((comment) @directive (#match? @directive "^/[/*] *(NOLINT|[A-Z]+_EXCL|[a-z]+-(format|suppress)|IWYU )"))
((comment) @directive.file (#match? @directive.file "^/[/*] *(NOLINTBEGIN|clang-format|IWYU |-\\*-|vim?:)"))
; A feature-test macro works only above the first include.
((preproc_def name: (_) @_name) @directive.file (#match? @_name "^_"))

(compound_statement) @block
(type_definition) @typedef
(preproc_include) @top_level
[(preproc_if) (preproc_ifdef) (preproc_elif) (preproc_elifdef) (preproc_else)] @conditional
(linkage_specification body: (declaration_list) @module)
