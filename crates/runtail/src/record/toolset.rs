//! The tools on offer to a model.

use std::fmt;
use std::sync::Arc;

use runtail_core::parcel::pack_tool_definitions;
use runtail_mapping::{Message, ToolDefinition};

/// The tools on offer to a model. Build it once and pass it at every step; it is cheap to clone.
#[derive(Clone)]
pub struct Toolset(Arc<(Vec<ToolDefinition>, Message)>);

impl Toolset {
    /// A set of these tools.
    pub fn new(tools: impl IntoIterator<Item = ToolDefinition>) -> Self {
        let tools: Vec<_> = tools.into_iter().collect();
        let packed = pack_tool_definitions(&tools);
        Self(Arc::new((tools, packed)))
    }

    /// The tools, in the order given.
    pub fn definitions(&self) -> &[ToolDefinition] {
        &self.0.0
    }

    /// The definitions as one message, which is held once however many calls offer them.
    pub(super) fn packed(&self) -> &Message {
        &self.0.1
    }
}

impl FromIterator<ToolDefinition> for Toolset {
    fn from_iter<I: IntoIterator<Item = ToolDefinition>>(tools: I) -> Self {
        Self::new(tools)
    }
}

impl fmt::Debug for Toolset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.definitions()).finish()
    }
}
