; Scopes, bindings and references. scopes.py explains the captures.

(function_definition) @scope.function @definition

(variable_assignment name: (variable_name) @binding)
(declaration_command (variable_name) @binding)
(for_statement variable: (_) @binding)

; Any word may name a function, as the argument of `trap` does.
[(word) (variable_name)] @reference
