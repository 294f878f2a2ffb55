; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

[(if_statement) (elseif_statement) (else_statement)] @branch

(block (function_call name: (_) @effect))
(assignment_statement (variable_list name: (_) @effect))

((comment) @directive (#match? @directive "^--(-@diagnostic| *[a-z]+: ?[a-z])"))
((comment) @directive.file (#match? @directive.file "^--(!|-@(meta|module|diagnostic disable\\b[^-])| *luacheck:)"))

(block) @block
(hash_bang_line) @shebang
[(function_declaration !body) (function_definition !body)] @empty
(arguments (function_definition) @callback)
