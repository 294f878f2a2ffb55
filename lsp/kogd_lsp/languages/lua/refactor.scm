; What a rewrite must not lose or confuse. `Source.captured` in refactor/source.py explains the captures.

[(if_statement) (elseif_statement) (else_statement)] @branch

(block (function_call name: (_) @effect))
(assignment_statement (variable_list name: (_) @effect))

((comment) @directive (#match? @directive "^--(-@diagnostic| *[a-z]+: ?[a-z])"))
((comment) @directive.file (#match? @directive.file "^--(!|-@(meta|module|diagnostic disable\\b[^-])| *luacheck:)"))
