; Scopes, bindings and references. scopes.py explains the captures.

[(function_definition) (lambda)] @scope.function @definition
[(list_comprehension) (set_comprehension) (dictionary_comprehension) (generator_expression)] @scope
(class_definition) @scope.members @definition
(class_definition superclasses: (_) @outside)
(default_parameter value: (_) @outside)
(typed_default_parameter value: (_) @outside)
(typed_default_parameter type: (_) @outside)
(typed_parameter type: (_) @outside)
(function_definition return_type: (_) @outside)
(_ body: (_) . (for_in_clause right: (_) @outside))

(parameters (_) @binding)
(lambda_parameters (_) @binding)
(assignment left: (_) @binding)
(augmented_assignment left: (_) @binding)
(for_statement left: (_) @binding)
(for_in_clause left: (_) @binding)
(named_expression name: (_) @binding.hoisted)
(as_pattern_target (_) @binding)
(as_pattern (case_pattern) (identifier) @binding)
(case_pattern (dotted_name . (identifier) @binding .))
(keyword_pattern (dotted_name . (identifier) @binding .))
(splat_pattern (identifier) @binding)
(type_alias_statement left: (type [(identifier) @binding (generic_type (identifier) @binding)]))
(import_statement name: (dotted_name . (identifier) @binding))
(import_from_statement name: (dotted_name (identifier) @binding))
(aliased_import alias: (_) @binding)
(global_statement (identifier) @global)
(nonlocal_statement (identifier) @nonlocal)

(default_parameter name: (_) @part)
(typed_default_parameter name: (_) @part)
(typed_parameter . (_) @part)
[(pattern_list) (tuple_pattern) (list_pattern) (list_splat_pattern) (dictionary_splat_pattern)] @pattern
(as_pattern_target (tuple) @pattern)

(identifier) @reference
(type (string (string_content) @reference.text))
(type (subscript subscript: (string (string_content) @reference.text)))
(type (binary_operator (string (string_content) @reference.text)))
((call function: (_) @_name arguments: (argument_list . (string (string_content) @reference.text)))
  (#any-of? @_name "cast" "typing.cast"))
((subscript value: (_) @_name subscript: (string (string_content) @reference.text))
  (#match? @_name "\\b(Optional|Union|Type|type|[lL]ist|[sS]et|[dD]ict|[tT]uple|Sequence|Iterable|Iterator|Mapping)$"))
((call function: (_) @_name arguments: (_ (keyword_argument value: (string (string_content) @reference.text))))
  (#match? @_name "\\bTypeVar$"))
[(class_pattern (dotted_name (identifier) @owner . (identifier) @member))
 (case_pattern (dotted_name (identifier) @owner . (identifier) @member))]
(attribute object: (_) @owner attribute: (_) @member)
(keyword_argument name: (_) @ignore)
(keyword_pattern . (identifier) @ignore)
(dotted_name (identifier) (identifier) @ignore)
(import_from_statement module_name: (dotted_name (identifier) @ignore))
(relative_import (dotted_name (identifier) @ignore))
(aliased_import name: (dotted_name (identifier) @ignore))
