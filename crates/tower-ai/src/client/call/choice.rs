//! From the names in a request to the providers that may answer it.
//!
//! Each function restates what it found in the request's own options, as a preference or a
//! restriction, so that the route and the cache's key follow from those alone.

use std::fmt;

use ai_http_service::{Api, RequestOptions};
use tower_ai_fallback::Route;

use super::catalog::{Catalog, Model, Space};
use super::deployment::{Deployment, named};

/// A request named a model that the client does not have. Find it with
/// [`Error::downcast_ref`](crate::Error::downcast_ref).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownModel;

impl fmt::Display for UnknownModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no model of that name serves this kind of request")
    }
}

impl std::error::Error for UnknownModel {}

pub(crate) fn model<'a>(
    catalog: &'a Catalog,
    options: &mut RequestOptions,
) -> Result<&'a Model, UnknownModel> {
    let everyone = &catalog.everyone;
    let Some((default, _)) = catalog.models.first() else {
        let name = options.model.take();
        let runs = |name: &str| everyone.deployments.iter().find(|it| it.model == name);
        let asked =
            name.and_then(|name| named(&everyone.deployments, &name).or_else(|| runs(&name)));
        prefer(options, asked);
        return Ok(everyone);
    };
    let name = options.model.get_or_insert_with(|| default.clone());
    if let Some(model) = catalog.model(name) {
        return Ok(model);
    }
    let provider = named(&everyone.deployments, name).ok_or(UnknownModel)?;
    restrict(options, std::iter::once(provider));
    Ok(everyone)
}

pub(crate) fn space<'a>(
    catalog: &'a Catalog,
    options: &mut RequestOptions,
) -> Result<&'a Space, UnknownModel> {
    let space_of = |name: &str| {
        let mut spaces = catalog.spaces.iter();
        spaces.find_map(|space| Some((space, named(&space.deployments, name)?)))
    };
    let has_models = !catalog.models.is_empty();
    let name = match has_models {
        true => options.model.clone(),
        false => options.model.take(),
    };
    if let Some(name) = name {
        if let Some(model) = catalog.model(&name) {
            let chain = || model.deployments.iter();
            let (space, _) =
                (chain().find_map(|it| space_of(it.provider()))).ok_or(UnknownModel)?;
            restrict(options, chain());
            return Ok(space);
        }
        if let Some((space, provider)) = space_of(&name) {
            match has_models {
                true => restrict(options, std::iter::once(provider)),
                false => prefer(options, Some(provider)),
            }
            return Ok(space);
        }
        let mut spaces = catalog.spaces.iter();
        match spaces.find(|space| space.names().any(|it| it == name)) {
            Some(space) => return Ok(space),
            None if has_models => return Err(UnknownModel),
            None => {}
        }
    }
    let preferred = options.prefer.as_deref().and_then(space_of);
    Ok(preferred.map_or(&catalog.spaces[0], |(space, _)| space))
}

/// Keeps a request that uses stored state to the one provider that has all of it: the first of its API.
/// A chat, which has no `api` of its own, may go to any that allows it.
///
/// All callers share our key there, so a tenant could name what another stored.
pub(crate) fn keep_to_store(
    model: &Model,
    api: Option<Api>,
    options: &mut RequestOptions,
) -> Result<(), String> {
    let problem = "the request stores something at its provider, or names what is stored there";
    let is_tenants = options.tenant.is_some() && !options.is_tenant_unchecked;
    let Some(api) = api else {
        if is_tenants {
            restrict(
                options,
                model.deployments.iter().filter(|it| it.tenants_may_store),
            );
        }
        return match is_tenants && options.only == Some(Vec::new()) {
            true => Err(format!(
                "{problem}, which a tenant may do only at a provider with `tenants_may_store`"
            )),
            false => Ok(()),
        };
    };
    let mut allowed = model.deployments.iter().filter(|it| allows(options, it));
    let Some(first) = allowed.find(|it| it.endpoint.api() == api) else {
        return Err(format!(
            "{problem}, and no provider of its model speaks the {api} API"
        ));
    };
    if is_tenants && !first.tenants_may_store {
        let name = first.provider();
        return Err(format!(
            "{problem}, which a tenant may do only if {name} has `tenants_may_store`"
        ));
    }
    restrict(options, std::iter::once(first));
    Ok(())
}

/// The request's way through `deployments`, unless it allows none of them.
pub(crate) fn route(
    deployments: &[Deployment],
    options: &RequestOptions,
) -> Result<Route, &'static str> {
    let route = (options.prefer.as_deref()).map_or_else(Route::new, Route::prefer);
    let is_out = |it: &Deployment| it.maintenance().is_on();
    if options.only.is_none() && !deployments.iter().any(is_out) {
        return Ok(route);
    }
    let allowed = deployments.iter().filter(|it| allows(options, it));
    let (out, in_service): (Vec<_>, Vec<_>) = allowed.partition(|it| is_out(it));
    // Those in maintenance are no backup to count on. With nobody else, their refusals say why.
    let members = if in_service.is_empty() {
        out
    } else {
        in_service
    };
    if members.is_empty() {
        return Err("none of the providers that the request allows serves its model");
    }
    Ok(route.only(members.into_iter().map(Deployment::provider)))
}

pub(crate) fn allows(options: &RequestOptions, deployment: &Deployment) -> bool {
    let is_listed = |only: &Vec<String>| only.iter().any(|name| name == deployment.provider());
    options.only.as_ref().is_none_or(is_listed)
}

fn restrict<'a>(options: &mut RequestOptions, to: impl Iterator<Item = &'a Deployment>) {
    let allowed = to.filter(|it| allows(options, it));
    options.only = Some(allowed.map(|it| it.provider().to_owned()).collect());
}

/// A preference that the request stated itself comes first.
fn prefer(options: &mut RequestOptions, deployment: Option<&Deployment>) {
    let name = || deployment.map(|it| it.provider().to_owned());
    options.prefer = options.prefer.take().or_else(name);
}
