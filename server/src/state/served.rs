//! One version of a model, as the handlers see it.

use std::sync::Arc;

use jitney_models::Model;
use jitney_protocol::oip;

use crate::{
    base::memory::Account,
    telemetry::{metrics::ModelMetrics, statistics::Statistics},
};

/// One version of a model, with what the server records about it.
pub struct ServedModel {
    pub model: Model,
    pub version: String,
    pub view: oip::View,
    pub metrics: ModelMetrics,
    pub statistics: Arc<Statistics>,
    pub account: Arc<Account>,
}
