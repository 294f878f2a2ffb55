; Scopes, bindings and references. scopes.py explains the captures.

[(method) (singleton_method) (lambda)] @scope.function
[(block) (do_block)] @scope
[(class) (module) (singleton_class)] @scope.class

[(method) (singleton_method) (class) (module) (optional_parameter) (keyword_parameter) (splat_parameter)
 (hash_splat_parameter) (block_parameter)] @definition
[(method_parameters (_) @binding) (block_parameters (_) @binding) (lambda_parameters (_) @binding)]
(assignment left: [(identifier) (constant) (left_assignment_list)] @binding.assigned)
(operator_assignment left: (identifier) @binding.assigned)
(exception_variable (identifier) @binding)
(for pattern: (_) @binding)

[(left_assignment_list) (destructured_left_assignment) (destructured_parameter) (rest_assignment)] @pattern

[(identifier) (constant)] @reference
(simple_symbol) @reference.text
(call receiver: (_) @owner method: (_) @member)
(scope_resolution scope: (_) @owner name: (_) @member)
(setter name: (_) @ignore)
