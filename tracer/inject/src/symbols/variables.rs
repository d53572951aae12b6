//! The device variables of all code that the program has used.

use super::{Kind, Symbol, Symbols};
use crate::live::Live;
use crate::outbox::Outbox;
use rustc_hash::FxHashSet;
use std::ffi::CString;
use std::sync::Arc;

/// How to ask HIP where a variable lies.
pub enum Owner {
    /// By the address that the compiler registered for it.
    Bundle {
        address: u64,
    },
    Module {
        module: u64,
        name: CString,
    },
}

impl Symbols {
    /// Tells the trace of each that it does not know yet.
    pub fn variables(&mut self, live: &Live, outbox: &mut Outbox) -> Vec<(Owner, Arc<Symbol>)> {
        let used = self.bundles.values().filter(|bundle| bundle.code.is_some() && !bundle.is_networks);
        let registered = used.flat_map(|bundle| &bundle.symbols).filter(|it| matches!(it.kind, Kind::Variable { .. }));
        let registered: Vec<_> = registered.map(|variable| variable.address).collect();
        let mut in_modules = Vec::new();
        for (&module, loaded) in &self.modules {
            let Some(contents) = loaded.code.contents() else { continue };
            let names = contents.own_variables().filter(|(name, _)| !contents.is_managed(name));
            in_modules.extend(names.map(|(name, _)| (module, name.to_string())));
        }
        // HIP aborts if it is asked for one that its code lacks.
        let is_defined = |symbol: &Arc<Symbol>| symbol.code.contents().is_some_and(|it| it.defines(&symbol.name));
        let mut all = Vec::new();
        for address in registered {
            all.extend(self.find(address, live, outbox).filter(is_defined).map(|it| (Owner::Bundle { address }, it)));
        }
        for (module, name) in in_modules {
            let found = self.find_in_module(module, &name, outbox).zip(CString::new(name).ok());
            all.extend(found.map(|(symbol, name)| (Owner::Module { module, name }, symbol)));
        }
        all
    }

    /// Whether a kernel that has been used may have called `malloc`.
    pub fn uses_heap(&self) -> bool {
        self.known.values().any(|it| it.code.contents().is_some_and(|contents| contents.heap_users.contains(&*it.name)))
    }

    /// A variable that kernels can change and that is not among those, such as a `static` one in a function.
    pub fn hidden_variable(&self, known: &[(Owner, Arc<Symbol>)]) -> Option<&str> {
        let known: FxHashSet<_> = known.iter().map(|(_, symbol)| (symbol.code.id, &*symbol.name)).collect();
        let bundles = self.bundles.values().filter_map(|bundle| bundle.code.as_ref());
        bundles.chain(self.modules.values().map(|module| &module.code)).find_map(|code| {
            let contents = code.contents()?;
            let mut names = contents.writable.iter().map(String::as_str);
            names.find(|&name| !known.contains(&(code.id, name)) && !contents.is_managed(name))
        })
    }
}
